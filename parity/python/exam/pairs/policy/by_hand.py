import torch


def discounted(gains):
    running, totals = 0, []
    for gain in gains.flip(0):  # returns
        running = gain + 0.9 * running  # returns
        totals.insert(0, running)
    return torch.stack(totals)  # returns


class Agent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.pi, self.v = torch.nn.Linear(4, 8), torch.nn.Linear(8, 3), torch.nn.Linear(4, 1)

    def objective(self, seen, chosen, targets, before):
        hidden = torch.tanh(self.body(seen))  # actor
        chances = self.pi(hidden).softmax(dim=1)  # chances entropy
        taken = chances[torch.arange(len(seen)), chosen]  # chances
        change = taken / before.exp()  # chances
        surprise = targets - self.v(seen).view(-1)  # advantages value
        edge = surprise.detach()  # advantages
        edge = edge - edge.mean()  # advantages
        edge = edge / edge.std(unbiased=False)  # advantages
        capped = torch.where(edge > 0, change.clamp(max=1.2), change.clamp(min=0.8))  # gain
        policy_cost = -(capped * edge).mean()  # gain
        value_cost = 0.5 * (surprise**2).mean()  # value
        certainty = (chances * chances.log()).sum(1)  # entropy
        return policy_cost + value_cost + 0.05 * certainty.mean()  # entropy total


torch.manual_seed(11)
agent = Agent()
rmsprop = torch.optim.RMSprop(agent.parameters(), 0.01)  # optimizer
for _ in range(3):
    rollout = [torch.randn((9, 4)), torch.randint(0, 3, (9,)), discounted(torch.rand((9,))), torch.rand((9,)) * -2]
    agent.zero_grad()  # clearing
    agent.objective(*rollout).backward()
    rmsprop.step()
