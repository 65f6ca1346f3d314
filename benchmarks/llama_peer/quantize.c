// Quantises with llama.cpp, to the types that kforge gives each matrix.
//
// usage: quantize INPUT.gguf OUTPUT.gguf q8_0|q4_0

#include <llama.h>
#include <string.h>

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  llama_backend_init();
  llama_model_quantize_params settings = llama_model_quantize_default_params();
  settings.ftype = strcmp(argv[3], "q4_0") == 0 ? LLAMA_FTYPE_MOSTLY_Q4_0 : LLAMA_FTYPE_MOSTLY_Q8_0;
  settings.output_tensor_type = GGML_TYPE_Q8_0;
  return llama_model_quantize(argv[1], argv[2], &settings) != 0;
}
