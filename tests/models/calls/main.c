// usage: main CHECKPOINT
// Prints the results of a call, and then the errors of wrong ones.
#include <stdio.h>

#include "tagger.h"

static void show(KfModel* model, const DLTensor* ids, const DLTensor* query) {
  DLTensor y, total;
  if (kf_call_scores(model, ids, query, 2, &y, &total)) {
    puts(kf_model_error());
    return;
  }
  for (int i = 0; i < y.shape[0] * y.shape[1]; i++) printf("%g ", ((float*)y.data)[i]);
  printf("%g\n", *(float*)total.data);
}

int main(int argc, char** argv) {
  KfModel* model = kf_model_load(argv[argc - 1], NULL);
  int32_t words[] = {9, 2, 0};
  float direction[] = {1, 10};
  const DLTensor ids = {words, {kDLCPU},     2, {kDLInt, 32, 1}, (int64_t[]){1, 2},
                        NULL,  sizeof *words};
  const DLTensor query = {direction, {kDLCPU}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}};
  DLTensor strided = ids, elsewhere = ids;
  strided.strides = (int64_t[]){4, 2};
  elsewhere.device.device_type = kDLCUDA;

  show(model, &ids, &query);
  show(model, &query, &query);
  show(model, &strided, &query);
  show(model, &elsewhere, &query);
  show(model, &ids, NULL);
  show(NULL, &ids, &query);
  kf_model_free(model);
  return 0;
}
