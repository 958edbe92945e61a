"""Faulty hardware, and parts of the stack that do not fit together."""

from rlboot.explain.causes.model import Sign, cause

CAUSES = (
    cause(
        "gpu-hardware",
        "A GPU has a hardware fault.",
        "Replace that machine, and resume.",
        "uncorrectable ECC error",
        "uncorrectable NVLink error",
        Sign("NVRM: Xid", unless=r"\): (13|31|43|45),"),  # a program causes those four, not the hardware
        "fallen off the bus",
        "Invalid access of peer GPU memory over nvlink",
        "Unable to determine the device handle for GPU",
        kills_nodes=True,
    ),
    cause(
        "driver-too-old",
        "The host's NVIDIA driver is older than the image's CUDA.",
        "Use hosts with a newer driver (CUDA 13 needs 580), or an image for an older CUDA.",
        "NVIDIA driver on your system is too old",
        "unsatisfied condition: cuda>=",
        "PTX was compiled with an unsupported toolchain",
        "CUDA driver version is insufficient",
    ),
    cause(
        "driver-mismatch",
        "The NVIDIA driver's kernel module and its libraries are of different versions.",
        "Reboot a host whose driver was updated. Take CUDA's compat folder off LD_LIBRARY_PATH if the host's driver"
        " is newer.",
        "Driver/library version mismatch",
        "unsupported display driver / cuda driver combination",
        "forward compatibility was attempted on non supported HW",
        is_survivable=True,
    ),
    cause(
        "fabric-manager",
        "The host's NVSwitches are not set up.",
        "Start nvidia-fabricmanager on the host, in the driver's version. If only NVLS fails, set NCCL_NVLS_ENABLE=0.",
        Sign("system not yet initialized", near=r"\b802\b|CUDA"),
        Sign("Failed to bind NVLink SHARP", unless=r"NCCL INFO"),
        Sign("transport/nvls.cc", near=r"WARN Cuda failure", unless="out of memory"),
        is_survivable=True,
    ),
    cause(
        "gpu-arch-unsupported",
        "The image has no kernels for this model of GPU.",
        "Use a GPU that `rlbake targets` lists for the image, or rebuild the extension for this GPU.",
        "no kernel image is available for execution on the device",
        "device kernel image is invalid",
        Sign("is not compatible with the current PyTorch installation", is_weak=True),
        "hipErrorNoBinaryForGpu",
        Sign("FlashAttention only supports Ampere GPUs", must_be_raised=True),
        Sign("Bfloat16 is only supported on GPUs with compute capability", must_be_raised=True),
        Sign("Unsupported gpu architecture", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "abi-mismatch",
        "A compiled extension was built for another version of torch.",
        "Install a build of the extension that matches the image's torch, or compile it in the image.",
        Sign("undefined symbol:", near=r"ImportError|OSError|symbol lookup error", must_be_raised=True),
        Sign("operator torchvision::nms does not exist", must_be_raised=True),
    ),
    cause(
        "ray-version-mismatch",
        "Nodes have different versions of Ray or Python.",
        "Run one image on every node, pinned by its digest.",
        "Version mismatch: The cluster was started with",
    ),
    cause(
        "unknown-config-key",
        "The trainer does not know one of its settings.",
        "Remove or rename that key. If it exists already, drop its + prefix. Adding a + only delays the error.",
        "Could not override '",
        "Could not append to config",
        "is not in struct",
        Sign(
            "unexpected keyword argument",
            near=r"Config(\.__init__)?\(\)|verl\.[\w.]{0,40}config",
            unless=r"\b(Parquet|Json|Csv|Arrow)Config",  # the loaders of data sets
            must_be_raised=True,
        ),
        "Some specified arguments are not used by the HfArgumentParser",
    ),
    cause(
        "rocm-visibility",
        "The variables that select AMD GPUs contradict each other, or hide them all.",
        "Unset ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, and pass /dev/kfd and /dev/dri.",
        "No HIP GPUs are available",
        "HIP error: invalid device ordinal",
        "Please don't set ROCR_VISIBLE_DEVICES",
        "instead of ROCR_VISIBLE_DEVICES",
        "Please use the same HIP_VISIBLE_DEVICES",
    ),
)
