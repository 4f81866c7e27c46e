"""A copy to the host, read with `tolist`, which does not come back to this operator."""


def item_reference(self):
    return self.detach().cpu().reshape(()).tolist()


def supports(self):
    return self.numel() == 1
