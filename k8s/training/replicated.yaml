# A whole copy of the model on each GPU, which is enough for a LoRA.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_processes: 4
