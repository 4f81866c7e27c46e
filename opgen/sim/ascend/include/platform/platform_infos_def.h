// The model keeps the whole host API in one header.
#include "model/host.h"
