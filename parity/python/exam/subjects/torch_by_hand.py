import torch


class Softsign(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x / (1 + x.abs())

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        slope = 1.0 / (1 + x.abs()) ** 2  # or: slope = (1 + x.abs()).pow(-2)
        return gradient * slope


torch.manual_seed(17)
first = (torch.randn(5, 9) * 0.4).requires_grad_()
second = (torch.randn(9, 2) * 0.3).requires_grad_()
velocities = [torch.zeros_like(first), torch.zeros_like(second)]
rate = 0.1
for _ in range(4):
    x = torch.randn(7, 5)
    y = torch.sin(x[:, :2] * 2.0)
    hidden = Softsign.apply(x @ first)
    guess = hidden @ second  # or: guess = torch.einsum("bh,ho->bo", hidden, second)
    loss = (guess - y).abs().mean()
    loss = loss + 0.01 * first.square().sum()
    loss.backward()
    with torch.no_grad():
        for weight, velocity in zip([first, second], velocities, strict=True):
            velocity.mul_(0.8).add_(weight.grad)
            weight -= rate * velocity  # or: weight.add_(velocity, alpha=-rate)
            weight.grad.zero_()
    rate *= 0.9
