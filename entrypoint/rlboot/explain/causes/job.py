"""The job's own files, packages, settings and data."""

from rlboot.explain.causes.model import Sign, cause

_CACHE_PATH = r"/\.?triton([_-]?cache|/)|/\.aiter|aiter[\w/-]{0,30}/(jit|build)|inductor[_/]"
_CACHE_PATH += r"|torch_extensions|compile_cache"
_SHARD = r"_world_size_\d+_rank_\d+\.pt"

CAUSES = (
    cause(
        "jit-race",
        "Several processes compiled kernels into one folder at once.",
        "Keep kernel caches, such as TRITON_CACHE_DIR, on each node's own disk.",
        *(
            Sign(phrase, near=_CACHE_PATH, must_be_raised=True)
            for phrase in ("Directory not empty", "Stale file handle", "Device or resource busy", "FileNotFoundError")
        ),
    ),
    cause(
        "checkpoint-incomplete",
        "Some of a checkpoint's shards are missing or truncated.",
        "Save to storage that all nodes share, and resume from the last complete checkpoint.",
        "failed finding central directory",
    ),
    # shards.py turns this into the one above when the log shows that the number of GPUs did not change.
    cause(
        "checkpoint-world-size",
        "The checkpoint has no shards for this number of GPUs (world size).",
        "Resume on the number of GPUs that saved it, or merge its shards into a model and start from that.",
        Sign("FileNotFoundError", near=_SHARD),
    ),
    cause(
        "missing-module",
        "A Python module is not installed.",
        "Add it to the image with `rlbake build --pip`.",
        Sign("ModuleNotFoundError: No module named", must_be_raised=True),
        Sign("the package flash_attn seems to be not installed", must_be_raised=True),
        Sign("doesn't seem to be installed", near="FlashAttention", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "package-mismatch",
        "A Python package is not of the version that the code which imports it needs.",
        "Use the versions in the image's lock, or pin that package with `rlbake build --pip`.",
        Sign("ImportError: cannot import name", unless="circular import", must_be_raised=True, is_weak=True),
        Sign("is required for a normal functioning of this module", must_be_raised=True),
        Sign("we now require users to upgrade torch", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "missing-library",
        "A shared library is missing from the image.",
        "Install a build of that package for the image's CUDA or ROCm. If the library is libcuda, pass GPUs to the"
        " container.",
        Sign(
            "cannot open shared object file",
            near=r"(Import|OS|Runtime)Error: |error while loading",
            must_be_raised=True,
        ),
        is_survivable=True,
    ),
    cause(
        "no-compiler",
        "A kernel is compiled at run time, and the compiler or its headers are missing.",
        "Use a base image with gcc, ninja, Python's headers and the CUDA toolkit, or install prebuilt kernels.",
        Sign("Failed to find C compiler", must_be_raised=True),
        Sign("Could not find nvcc", must_be_raised=True),
        Sign("CUDA_HOME environment variable is not set", must_be_raised=True),
        Sign("CUDA_HOME does not exist", must_be_raised=True),
        "Python.h: No such file",
        Sign("No such file or directory: 'ninja'", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "model-unsupported",
        "The image's transformers or rollout engine does not know this model's architecture.",
        "Use an image with versions that support the model.",
        Sign("Transformers does not recognize this architecture", must_be_raised=True),
        Sign("are not supported for now", near=r"Model architectures", must_be_raised=True),
        Sign("has no SGLang implementation", must_be_raised=True),
    ),
    cause(
        "batch-arithmetic",
        "The batch sizes, the parallel sizes and the number of GPUs are incompatible.",
        "Change the size that the message names.",
        "must be divisible by minimal possible batch size",
        Sign("must be >= ", near=r"ppo_mini_batch_size"),
        Sign("Please set at least one of", near=r"micro_batch"),
        Sign("You have set both", near=r"micro_batch"),
        Sign("you must enable", near=r"use_remove_padding"),
        "not implemented pipeline_model_parallel_size",
        "expert_parallel_size must be equal",
        "must be divisible by ulysses_sp_size",
        "is not divisible by infer_world_size",
        "must be divisible by gpus_per_node",
        "must be divisible by tensor parallel size",
        "should be less than or equal to max_position_embeddings",
        "Field 'max_num_batched_tokens' is frozen",
        "is smaller than max_model_len",
        "must be a positive multiple of gen_batch_size",
        "data size must be divisible by force_group_size",
        "max_token_len must be greater than the sequence length",
        "Got mini_batch_size=",
        Sign("after normalization", near=r"should be larger than 0"),
        "only support equal chunk",
        "must be divisible by num_generations",
        "must be divisible by the global batch size",
        "must be divisible by the number of generations",
        # These assertions have no message, so their source is the only sign.
        Sign("micro_batch_size_per_gpu is not None", near=r"\bassert "),
        Sign("== self.config.rollout.log_prob_use_dynamic_bsz", near=r"\bassert "),
        Sign("ZeroDivisionError", log_has=("trainer_base.py",), log_lacks=("in compute_score",), is_weak=True),
        "must be evenly divisible by the number of generations",
        Sign("Train dataloader is empty", must_be_raised=True),
    ),
    cause(
        "prompt-too-long",
        "A prompt is longer than the trainer or the model allows.",
        "Set data.filter_overlong_prompts=True, or raise data.max_prompt_length.",
        "is larger than max_length=",
        "is larger than self.max_length=",
        "leaves no room to generate",
        "exceeds the model's maximum context length",
        "is longer than the model's context length",
        "Multimodal prompt produced",
        Sign("is longer than the maximum model length", must_be_raised=True),
    ),
    cause(
        "reward-missing",
        "verl has no reward function for the data's data_source.",
        "Correct that column, or set reward.custom_reward_function.path. verl ignores it without the `reward.` prefix.",
        "Reward function is not implemented for data_source=",
    ),
    cause(
        "dataset-columns",
        "The data set lacks a column that the trainer reads.",
        "verl needs prompt, data_source and reward_model.ground_truth, and TRL needs prompt.",
        Sign("KeyError: 'reward_model'", must_be_raised=True),
        Sign("KeyError: 'data_source'", log_has=("non_tensor_batch[",), must_be_raised=True),
        Sign("KeyError: 'ground_truth'", log_has=('["reward_model"]["ground_truth"]',), must_be_raised=True),
        Sign("KeyError: 'prompt'", log_has=("rl_dataset.py", 'x["prompt"] for x in'), must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "no-chat-template",
        "The model's tokenizer has no chat template.",
        "Use the model's instruct variant, or give its tokenizer a chat template.",
        Sign("tokenizer.chat_template is not set", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "wandb-login",
        "Weights & Biases has no API key.",
        "Set WANDB_API_KEY on every node, or WANDB_MODE=offline, or trainer.logger=[console].",
        "api_key not configured",
        "No API key configured",
    ),
    cause(
        "hub-access",
        "A download from the Hugging Face Hub failed.",
        "Download the model or data set first and pass its path, or set HF_TOKEN on every node.",
        *(
            Sign(phrase, must_be_raised=True)
            for phrase in ("We couldn't connect to", "LocalEntryNotFoundError", "GatedRepoError")
        ),
        Sign("Client Error", near=r"\b(401|429) Client Error", unless="retrying", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "missing-file",
        "A file is missing on at least one node.",
        "Put that path on every node. For PPO, set critic.model.path too: it does not default to the actor's model.",
        Sign("Repo id must be in the form", near=r": '(/|\.|~|[^'/]*/[^'/]*/)"),
        Sign("Repo id must use alphanumeric chars", near=r": '(/|\.|~)"),
        Sign("FileNotFoundError", near=r"FileNotFoundError(: |\(.)", unless=r"/psm_|/mp-", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "reward-error",
        "The reward function raised an exception.",
        "Fix the function. verl drops every prompt for which it raises.",
        Sign("RewardLoopWorker.compute_score()", near=r"RayTaskError", is_weak=True, quotes_exception=True),
        is_survivable=True,
    ),
)
