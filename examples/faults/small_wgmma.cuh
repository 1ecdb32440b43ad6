// For the faulty kernels that use wgmma.
#pragma once
#include <tiletwin/course/small_wgmma.cuh>

#include "faults.cuh"
