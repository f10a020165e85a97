/* As much of CUDA's runtime as docs/gpu.md uses. tensor_main.c implements it on the stand-in. */
#pragma once

typedef void *cudaStream_t;

int cudaStreamSynchronize(cudaStream_t stream);
