"""The workflow engine, which runs jobs alone or as the steps of a job file, here or on SLURM.

The words are used as follows.

job         Something that cnnfd can do, such as `train`. What SLURM queues is always called a "SLURM job".
step        One entry of a job file: a job with its settings and resources. It becomes one SLURM job or job array.
invocation  One call of a step's job. A step has several if it sweeps over settings or is split into shards.
task        A piece of a job's work that writes one part of the result (see batch/work.py).
shard       The share of a job's tasks that one member of a job array does.
gather      To join the parts into the results. A step that has shards is followed by a gather step.
run         All the steps of a job file, with the folder that records how far they have got.

To follow a job file from start to end, read start.py, pipeline.py, resolving.py, outdated.py, then runner.py or
queueing.py, and last worker.py.
"""
