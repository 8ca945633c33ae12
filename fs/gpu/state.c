#include "fs/gpu/state.h"

struct gpu_state gpu = { .lock = PTHREAD_MUTEX_INITIALIZER };
