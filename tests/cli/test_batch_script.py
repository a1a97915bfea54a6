import pytest

from evenhand import InputError
from evenhand.cli.batch_script import script_arguments

GIB = 2**30


@pytest.fixture
def read(write):
    def read(*directives):
        text = "#!/bin/bash\n" + "".join(f"#SBATCH {each}\n" for each in directives) + "true\n"
        return script_arguments([str(write("job.sh", text))])

    return read


@pytest.mark.parametrize(
    ("directive", "expected"),
    [
        ("-t 90", {"time_limit": 5400}),
        ("--time=1:30", {"time_limit": 90}),
        ("--time 1:30:00 # it's long", {"time_limit": 5400}),
        ("-t2-12", {"time_limit": 216000}),
        ("-t 1-0:30", {"time_limit": 88200}),
        ("-t 0", {"time_limit": None}),
        ("--mem=2048", {"memory": 2 * GIB}),
        ("-n 4 -c2 --mem-per-cpu=1gb", {"cpu": 8, "memory": 8 * GIB}),
        (
            "--gres=gpu:A100:2,scratch:3",
            {"gpu": 2, "gpu_model": "a100", "resources": {"scratch": 3}},
        ),
        ("--gres=gpu:a100", {"gpu": 1, "gpu_model": "a100"}),
        ("-N 2 -G 8 --cpus-per-gpu=3", {"nodes": 2, "gpu": 4, "cpu": 12}),
        ("-d afterok:3:4,afterany:5", {"after": ["3", "4"], "after_any": ["5"]}),
        ("-J 'run #2' -H", {"name": "run #2", "hold": True}),
        (
            "--depend=afternotok:1,singleton --out=a",
            {"after_failure": ["1"], "singleton": True, "output": "a"},
        ),
        ("--mem=8G #don't raise", {"memory": 8 * GIB}),
        ("--MEM=1G --hold yes --time=2-", {"memory": GIB, "hold": True, "time_limit": 172800}),
        ("-n 2 --ntasks-per-node=16", {"cpu": 2}),
        ("-L matlab -A # yours", {"resources": {}}),
        ("--mem= 8G --comment -c 2", {"memory": 8 * GIB, "cpu": 2}),
        ("-N 2-8:2 --depend=aftercorr:1 --tasks-per-node=all - -- x", {"nodes": 2}),
        ("--gres=gpu:a100:1,gpu:v100:2\n#SBATCH---- the 'GPUs", {"gpu": 2}),
        ("--begin=whenever --signal=R:USR1 --unheard of -c 2", {"cpu": 2}),
    ],
)
def test_directives_mean_what_they_do_in_slurm(read, directive, expected):
    arguments = read(directive)
    assert {key: arguments[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("directive", "complaint"),
    [
        ("--dependency=aftercorr:1", "line 2: --dependency: evenhand cannot wait"),
        ("-c", "line 2: --cpus-per-task: there is no value"),
        ("\N{EN DASH}mem=4G", "line 2: .* is not an option"),
        ("--mem=1G --mem-per-cpu=1G", "cannot go together"),
    ],
)
def test_a_directive_that_cannot_be_honoured_is_refused(read, directive, complaint):
    with pytest.raises(InputError, match=complaint):
        read(directive)


def test_nothing_is_dropped_in_silence(write, caplog):
    lines = (
        "\ufeff#!/bin/sh",
        "#SBATCH --switches=1 --contiguous",
        "##SBATCH -c 9",
        "  #sbatch -J loose",
        "srun x",
        "#SBATCH -c 4",
    )
    text = "\r\n".join(lines)
    arguments = script_arguments([str(write("job.sh", text))])
    assert (arguments["cpu"], arguments["script"][:11]) == (1, "#!/bin/sh\n#")
    for named in (
        "no --switches",
        "no --contiguous",
        "line 4: obeyed",
        "line 6: ignored",
        "calls srun",
    ):
        assert named in caplog.text


def test_a_program_is_not_a_script(write):
    assert script_arguments(["true"]) == script_arguments(["sh", "-c", "true"]) == {}
    assert script_arguments(["bash", str(write("a.sh", "#SBATCH -c 3\n"))])["cpu"] == 3
