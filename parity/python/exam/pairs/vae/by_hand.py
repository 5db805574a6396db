import torch


class Autoencoder(torch.nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.fc = torch.nn.ModuleList(torch.nn.Linear(*size) for size in sizes)

    def encode(self, pixels):
        hidden = torch.log1p(self.fc[0](pixels).exp())  # encoder
        both = self.fc[1](hidden)
        return both[:, :3], 2.0 * both[:, 3:]  # code divergence

    def decode(self, code):
        hidden = self.fc[2](code)
        hidden = torch.where(hidden > 0, hidden, hidden.exp() - 1.0)  # decoder
        return torch.sigmoid(self.fc[3](hidden))  # likelihood


def negative_bound(vae, pixels):
    mu, logvar = vae.encode(pixels)
    std = torch.exp(0.5 * logvar)  # code
    code = mu + std * torch.randn_like(std)  # code
    chance = vae.decode(code)
    on = pixels * chance.log()  # likelihood
    off = (1 - pixels) * (1.0 - chance).log()  # likelihood
    error = -(on + off).sum()  # likelihood total
    terms = 1.0 + logvar - mu.pow(2) - logvar.exp()  # divergence
    kld = -0.5 * terms.sum()  # divergence total
    return (error + 0.7 * kld) / len(pixels)  # total


torch.manual_seed(8)
vae = Autoencoder([(10, 12), (12, 6), (3, 12), (12, 10)])
adam = torch.optim.Adam(vae.parameters(), 0.01)  # optimizer
for _ in range(3):
    batch = torch.rand((7, 10)).gt(0.6).to(torch.float32)  # data
    vae.zero_grad()  # clearing
    negative_bound(vae, batch).backward()
    adam.step()
