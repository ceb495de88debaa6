// Runs one kernel on each visible GPU and prints a line of JSON for each. Exits 0 if every answer is right.
#include <cstdio>
#include <cuda_runtime.h>
#include <unistd.h>

__global__ void add_one(int *value) { *value += 1; }

static cudaError_t run(int device, int *value) {
  int *copy;
  cudaError_t error;
  if ((error = cudaSetDevice(device))) return error;
  if ((error = cudaMalloc(&copy, sizeof *copy))) return error;
  if ((error = cudaMemcpy(copy, value, sizeof *copy, cudaMemcpyHostToDevice))) return error;
  add_one<<<1, 1>>>(copy);
  if ((error = cudaGetLastError())) return error;
  return cudaMemcpy(value, copy, sizeof *copy, cudaMemcpyDeviceToHost);
}

static bool report(int device, cudaError_t error, bool right) {
  printf("{\"device\": %d, \"error\": %d, \"text\": \"%s\", \"right\": %s, \"cuda\": \"%d.%d\"}\n", device, (int)error,
         cudaGetErrorString(error), right ? "true" : "false", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
  fflush(stdout);
  return right;
}

int main() {
  alarm(60);  // A wedged GPU must not keep this process alive.
  int count = 0;
  if (cudaError_t error = cudaGetDeviceCount(&count)) return !report(0, error, false);
  bool passed = count > 0;
  for (int device = 0; device < count; device++) {
    int value = 41;
    cudaError_t error = run(device, &value);
    passed &= report(device, error, !error && value == 42);
  }
  return !passed;
}
