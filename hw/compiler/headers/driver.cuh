// All that a kernel needs of the driver's header is the type of a tensor map.
#pragma once
#include <stdint.h>
typedef struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; } CUtensorMap;
