#include "fs/state.h"

struct fs fs = { .options = OPTIONS_DEFAULT };
