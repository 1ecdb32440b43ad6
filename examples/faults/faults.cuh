// What the faulty kernels share: the library's own PTX wrappers, and a few simpler ones.
//
// Each kernel holds one mistake and its correction. The command at its top finds the mistake, and
// with `-D FIXED` added it finds nothing. An arrow marks the line that is reported.
#pragma once
#include <tiletwin/course/basics.cuh>

#ifndef FIXED
#define FIXED 0
#endif
