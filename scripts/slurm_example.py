"""Runs the whole pipeline on Dask workers that are Slurm jobs. Needs the slurm extra.

RECORDINGS, ROOT and this Python environment must be on a filesystem that the compute nodes share.
"""

import click
from dask_jobqueue import SLURMCluster
from distributed import Client

from tabero_lake import Lake, LakeError


@click.command(help=__doc__)
@click.argument("recordings", type=click.Path(exists=True))
@click.argument("root")
@click.option("--jobs", default=4, show_default=True, help="Slurm jobs to submit.")
@click.option("--cores", default=4, show_default=True, help="Workers in each job, with 2 GiB each.")
@click.option("--queue", help="The partition.")
@click.option("--interface", required=True, help="A private network that the nodes share, such as ib0.")
def main(recordings: str, root: str, jobs: int, cores: int, queue: str | None, interface: str) -> None:
    cluster = SLURMCluster(
        cores=cores,
        # One thread per process, because h5py holds a global lock.
        processes=cores,
        memory=f"{2 * cores}GiB",
        walltime="02:00:00",
        queue=queue,
        interface=interface,
        worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=jobs)
        # Work starts with the first worker; the others join as the queue lets them.
        client.wait_for_workers(1)
        try:
            report = Lake(root, progress=True).run(recordings, thresholds="softvtbench-v1")
        except LakeError as error:
            raise click.ClickException(str(error)) from None
    click.echo(f"{report.ingest.episodes} episodes, of which {report.safety.safe_success} are safe successes")
    for step, reason in report.skipped.items():
        click.echo(f"Skipped {step}: {reason}")


if __name__ == "__main__":
    main()
