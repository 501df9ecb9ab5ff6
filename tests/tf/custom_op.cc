// A library of one custom op, PassThrough, whose output is its input.
#include "tensorflow/c/kernels.h"
#include "tensorflow/c/ops.h"

static void compute(void *kernel, TF_OpKernelContext *context) {
    (void)kernel;
    TF_Status *status = TF_NewStatus();
    TF_Tensor *tensor;
    TF_GetInput(context, 0, &tensor, status);
    TF_SetOutput(context, 0, tensor, status);
    TF_DeleteTensor(tensor);
    TF_DeleteStatus(status);
}

__attribute__((constructor)) static void register_op(void) {
    TF_Status *status = TF_NewStatus();
    TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder("PassThrough");
    TF_OpDefinitionBuilderAddInput(op, "x: float");
    TF_OpDefinitionBuilderAddOutput(op, "y: float");
    TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
    TF_RegisterOpDefinition(op, status);
    TF_KernelBuilder *kernel = TF_NewKernelBuilder("PassThrough", "CPU", nullptr, compute, nullptr);
    TF_RegisterKernelBuilder("PassThrough", kernel, status);
    TF_DeleteStatus(status);
}
