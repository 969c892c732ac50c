// The one header that the chapters include for copies that run while the thread goes on, and for waiting on them.
#pragma once

#include "cp_async.cuh"
#include "tma.cuh"
#include "warp.cuh"
