/* Answers what an engine asks about a file: the kernel tells a privileged daemon more. */
#ifndef FS_GPU_QUESTION_H
#define FS_GPU_QUESTION_H

#include "fs/gpu/engine.h"

/* For the engine's own thread, without the lock. Ignores a question that concerns no read. */
void question_answer(struct engine *engine, const struct reply *question);

#endif
