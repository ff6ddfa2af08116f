"""Which images a worker removes when they hold too much of its disk."""

import os
import time
from unittest.mock import Mock

from docker.errors import APIError, NotFound

from skillcell_worker.cells.docker.images import ImageCache

BASE_BYTES, OWN_BYTES = 1000, 100


class Engine:
    """Holds images, named `tenant/skill`, that each add a layer to one base. The first is the least recently used."""

    base_url = api_version = ""

    def __init__(self, folder, *images, in_use=()):
        self.images, self._in_use = list(images), in_use
        for number, image in enumerate(images):
            marker = folder / f"{number:064}"
            marker.write_text(image)
            os.utime(marker, (0, time.time() - 3600 + number))
        self.cache = ImageCache(self, Mock(), folder, 86400)

    def inspect_image(self, name):
        if name not in self.images:
            raise NotFound(name)
        return {"Id": name, "Size": BASE_BYTES + OWN_BYTES, "RootFS": {"Layers": ["base", name]}}

    def get(self, *_, **__):
        return Mock(json=lambda: {"Images": [{"Id": name, "SharedSize": BASE_BYTES} for name in self.images]})

    def remove_image(self, name):
        if name in self._in_use:
            raise APIError("A container uses it.")
        self.images.remove(name)

    def left_with_room_for(self, count):
        self.cache.shrink_to(BASE_BYTES + count * OWN_BYTES)
        return self.images


def test_the_tenant_that_holds_most_loses_its_least_recently_used_images(tmp_path):
    engine = Engine(tmp_path, "quiet/a", "greedy/a", "greedy/b", "greedy/c")
    assert len(engine.left_with_room_for(4)) == 4
    assert engine.left_with_room_for(2) == ["quiet/a", "greedy/c"]
    assert len(list(tmp_path.iterdir())) == 2


def test_an_image_stays_while_it_is_in_use_or_about_to_be(tmp_path):
    engine = Engine(tmp_path, "acme/running", "acme/idle", "acme/starting", "acme/pulling", in_use=["acme/running"])
    os.utime(tmp_path / f"{2:064}")
    engine.images.remove("acme/pulling")
    assert engine.left_with_room_for(0) == ["acme/running", "acme/starting"]
