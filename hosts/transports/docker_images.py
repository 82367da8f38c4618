"""The images that containers start from. Each is made on first use and then cached."""

import fcntl
import hashlib
import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import docker
from docker.errors import APIError, BuildError, ImageNotFound
from docker.models.images import Image

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.remote.install.provision import cache_folder
from resumebench.hosts.transports.docker_engine import explained

PUBLIC_BASE = "python:3.12-slim"
LOCAL_BASE = "resumebench-base"
CACHE_FOLDER = "/var/cache/resumebench"
POSTGRES_FOLDER = "/opt/postgresql"
_BUILD_S = 1200
_MOST_ENVIRONMENTS = 30  # an image has at most 127 layers, and old environments go out of use
# Docker keeps these build arguments out of an image's history.
_PROXY_SETTINGS = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")


class Images:
    def __init__(self, client: docker.DockerClient, progress: Callable[[str], None]) -> None:
        self._client = client
        self._progress = progress

    def base(self, host: str, named: str | None) -> Image:
        named = named or os.environ.get("RESUMEBENCH_IMAGE")
        with explained(f'host "{host}": Docker could not look for its image'):
            for name in [named] if named else [PUBLIC_BASE, LOCAL_BASE]:
                if image := self._find(name):
                    return image
            name = named or PUBLIC_BASE
            self._progress(f"pulling {name}")
            try:
                return self._client.images.pull(name)
            except APIError as error:
                raise BadInput(
                    f'host "{host}": the image {name} is not here and cannot be pulled '
                    f"({error.explanation}). Give `image` or RESUMEBENCH_IMAGE one that has "
                    f"python3, or leave both out and make {LOCAL_BASE} without a registry: run "
                    "scripts/base_image.sh in resumebench's source."
                ) from None

    def for_workers(self, base: Image) -> Image:
        """The base, with the environments that earlier runs made on it."""
        return self._find(_tag("worker", base)) or base

    def add_environment(self, base: Image, archive: Iterable[bytes]) -> None:
        self._progress("keeping the environment in an image")
        # Two runs that built on the same image would each leave out the other's environment.
        cache_folder().mkdir(parents=True, exist_ok=True)
        with (cache_folder() / ".images.lock").open("w") as lock, TemporaryDirectory() as context:
            fcntl.flock(lock, fcntl.LOCK_EX)
            image = self.for_workers(base)
            if _layers(image) - _layers(base) >= _MOST_ENVIRONMENTS:
                image = base
            recipe = f"FROM {image.id}\nADD environment.tar {CACHE_FOLDER}/environments/\n"
            Path(context, "Dockerfile").write_text(recipe)
            with Path(context, "environment.tar").open("wb") as environment:
                environment.writelines(archive)
            self._build(_tag("worker", base), path=context)

    def for_postgres(self, base: Image) -> Image:
        recipe = (Path(__file__).parents[1] / "Dockerfile").read_bytes()
        tag = _tag("postgres", base, recipe)
        if image := self._find(tag):
            return image
        self._progress("building the Postgres image")
        proxies = {name: os.environ[name] for name in _PROXY_SETTINGS if name in os.environ}
        arguments = {"BASE": base.id, "NEEDS": "postgresql", **proxies}
        return self._build(tag, fileobj=io.BytesIO(recipe), buildargs=arguments)

    def _find(self, name: str) -> Image | None:
        try:
            return self._client.images.get(name)
        except ImageNotFound:
            return None

    def _build(self, tag: str, **options: Any) -> Image:
        with explained(f"Docker could not build {tag}"):
            try:
                image, _ = self._client.images.build(
                    tag=tag, rm=True, forcerm=True, timeout=_BUILD_S, **options
                )
            except BuildError as error:
                entries: Iterable[Any] = error.build_log
                printed = "".join(entry.get("stream", "") for entry in entries)
                raise InstrumentError(
                    f"Docker could not build {tag}. Its last lines:\n{printed[-800:]}"
                ) from None
        return image


def _tag(role: str, base: Image, recipe: bytes = b"") -> str:
    return f"resumebench-{role}:{hashlib.sha256(str(base.id).encode() + recipe).hexdigest()[:12]}"


def _layers(image: Image) -> int:
    return len(image.attrs["RootFS"]["Layers"])
