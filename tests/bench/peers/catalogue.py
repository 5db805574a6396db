"""Every workload, by the name of the scenario that is the same step in Lockstep."""

from benchmarks import dilated, embedding, lstm, mlp, mobilenet, unet
from untuned import resnet, transformer
from workloads import ganomaly, rnn_batchnorm, time_distributed, wgan_gp_critic

WORKLOADS = {
    "ganomaly": ganomaly,
    "wgan-gp-critic": wgan_gp_critic,
    "time-distributed": time_distributed,
    "rnn-batchnorm": rnn_batchnorm,
    "resnet": resnet,
    "transformer": transformer,
    "mlp": mlp,
    "embedding": embedding,
    "lstm": lstm,
    "dilated": dilated,
    "mobilenet": mobilenet,
    "unet": unet,
}
