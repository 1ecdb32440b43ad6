// For the faulty kernels that use tcgen05.
#pragma once
#include <tiletwin/course/small_tcgen05.cuh>

#include "../faults.cuh"
