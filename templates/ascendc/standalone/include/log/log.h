// Stands in for the header that ops-nn takes from opbase, when the operator is built outside that tree.
#pragma once

#include <cstdio>

#define OP_LOGE(name, format, ...) std::fprintf(stderr, "[ERROR] %s: " format "\n", name, ##__VA_ARGS__)
