_current = object()


def get_current_device_resource():
    return _current


def set_current_device_resource(resource):
    global _current
    _current = resource


class PoolMemoryResource:
    def __init__(self, size):
        self._size = size

    def pool_size(self):
        return self._size


class TrackingResourceAdaptor:
    def __init__(self, upstream):
        self.upstream_mr, self.sizes = upstream, {}

    def get_allocated_bytes(self):
        return sum(self.sizes.copy().values())
