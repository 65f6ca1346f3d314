#pragma once

typedef struct {
  int device, references, uses;
} Context;

// Each device's primary context, and one of the caller's own on device 1.
extern Context contexts[3];

int cuCtxGetCurrent(Context** context);
int cuCtxSetCurrent(Context* context);
int cuDevicePrimaryCtxRetain(Context** context, int device);
