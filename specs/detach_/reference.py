"""Only torch's autograd layer can drop a tensor's history."""


def detach__reference(self):
    return self.detach_()
