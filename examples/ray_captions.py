"""Captions a folder of photos or a Parquet set with Ray Data, and writes the rows as Parquet.

    python examples/ray_captions.py PHOTOS OUT --actors 4 --cpus 2
    python examples/ray_captions.py SET OUT --parquet-column image --actors 8 --gpus 0.25

It joins the cluster that RAY_ADDRESS names. Without that, it starts a Ray for this machine alone.
"""

import argparse
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flb_edge.ray_data import BatchCaptioner

EXTENSIONS = {".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".tif", ".tiff"}
ROWS_PER_TASK = 48  # also the most that is done again when an actor dies


@contextmanager
def connected(cpus: int) -> Iterator[None]:
    if "RAY_ADDRESS" in os.environ:
        yield
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback only, on Linux too; read at import
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()  # or it is kept in the home, which changes below
    import ray

    # Even with statistics off, Ray asks the clouds' metadata addresses unless its home has this file.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variable = "USERPROFILE" if os.name == "nt" else "HOME"
        real_home = {variable: str(Path.home())}
        os.environ[variable] = home
        ray.init("local", num_cpus=cpus, include_dashboard=False, runtime_env={"env_vars": real_home})
        try:
            yield
        finally:
            ray.shutdown()
            os.environ.update(real_home)


def caption(arguments: argparse.Namespace) -> None:
    import ray.data

    if arguments.parquet_column:
        rows = ray.data.read_parquet(arguments.source)
    else:
        files = sorted(Path(arguments.source).resolve().rglob("*"))
        rows = ray.data.from_items([{"path": str(f)} for f in files if f.suffix.lower() in EXTENSIONS])
    rows.repartition(target_num_rows_per_block=arguments.rows).map_batches(
        BatchCaptioner,
        fn_constructor_kwargs={
            "model": arguments.model,
            "column": arguments.parquet_column or "path",
            "output": arguments.output,
            "device": "gpu" if arguments.gpus else "cpu",
        },
        batch_size=arguments.rows,
        compute=ray.data.ActorPoolStrategy(size=arguments.actors),
        num_cpus=arguments.cpus,
        num_gpus=arguments.gpus,
    ).write_parquet(arguments.out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source")
    parser.add_argument("out")
    parser.add_argument("--parquet-column", help="the source is Parquet, with its pictures in this column")
    parser.add_argument("--output", default="caption", help="the column to add")
    parser.add_argument("--model")
    parser.add_argument("--actors", type=int, default=1)
    parser.add_argument("--cpus", type=int, default=2, help="for each actor")
    parser.add_argument("--gpus", type=float, default=0, help="for each actor")
    parser.add_argument("--rows", type=int, default=ROWS_PER_TASK, help="in each task")
    arguments = parser.parse_args()
    # One more for the tasks that read and write, which would otherwise wait for the actors for ever.
    with connected(arguments.actors * arguments.cpus + 1):
        caption(arguments)


if __name__ == "__main__":
    main()
