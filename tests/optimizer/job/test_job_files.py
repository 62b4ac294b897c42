import traceback

import pydantic
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from catalog import yaml_parser
from catalog.errors import InputError, NewerFormatError, OfferbookWarning
from optimizer import Task, load_job, parse_job

BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


def preferences(resources):
    groups = parse_job(f"resources: {resources}").tasks[0].resources.preferences()
    return [
        [" ".join((entry.accelerators or []) + (entry.infra or [])) for entry in group]
        for group in groups
    ]


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ("{accelerators: H100:8}", [["H100:8"]]),
        ("{gpus: {H100: 8}}", [["H100:8"]]),
        ("{accelerators: [L4:1, A100]}", [["L4:1"], ["A100"]]),
        ("{accelerators: {L4:1, A100:8}}", [["A100:8", "L4:1"]]),
        ("{accelerators: {L4: 1, A100: 8}}", [["A100:8", "L4:1"]]),
        ("{cloud: AWS, region: us-east-1}", [["AWS/us-east-1"]]),
        ("{cloud: aws, any_of: [{region: r2}, {region: r1}]}", [["aws/r1", "aws/r2"]]),
        ("{gpus: T4, ordered: [{infra: gcp}, {infra: aws, gpus: L4}]}", [["T4 gcp"], ["L4 aws"]]),
    ],
)
def test_skypilot_forms(resources, expected):
    assert preferences(resources) == expected


def test_yaml_traps_do_not_spring():
    job = parse_job(
        "resources: {country: NO, cpus: 010}\nenvs: {A: 1.10, B: off, C: 1:30, D: }\nhours: 1e1"
    )
    [task] = job.tasks
    assert (task.resources.country, task.resources.cpus, task.hours) == (["NO"], "010", 10)
    assert task.envs == {"A": "1.10", "B": "off", "C": "1:30", "D": None}


def test_a_skypilot_pipeline_is_a_chain():
    job = parse_job(
        "name: p\n---\nname: a\noutputs: {'CLOUD://m': 5}\n---\ninputs: {'s3://b': 2}\n---\n"
    )
    assert [(task.name, task.after, task.output_gb) for task in job.tasks] == [
        ("a", [], 5),
        ("task2", ["a"], 0),
    ]


def test_a_field_without_effect_is_a_warning():
    with pytest.warns(OfferbookWarning) as caught:
        parse_job("volumes: {/a: b}\nresources: {priority: 10}")
    assert [str(warning.message).split("`")[1] for warning in caught] == [
        "volumes",
        "resources.priority",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    text = "Name: café\r\nResources:\r\n\xa0\xa0Use-Spot: TRUE\r\n"
    text += "run: |\r\n  a\r\n  b\r\nbudget: $50\r\ndeadline: 2d"
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    job = load_job(tmp_path / "job.yaml")
    assert (job.name, job.budget, job.deadline_hours) == ("café", 50, 48)
    assert (job.tasks[0].run, job.tasks[0].resources.market) == ("a\nb\n", ["spot"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "hours: 1\nresources:\n  acelerators: T4",
            r"line 3: resources.acelerators.*mean accelerators\?",
        ),
        ("tasks:\n- name: a\n- name: b\n  hour: 2", r"line 4.*mean hours\?"),
        ("hours: 1\nhours: 2", "line 2: duplicate key"),
        ("hours: 1\nHours: 2", "given twice"),
        ("name: a\nhours: -1", "line 2: hours: should be greater than 0"),
        ("hours: .inf", "hours"),
        ("hours: nan", "finite"),
        ("hours: {H100: -2}", "greater than 0"),
        ("output_gb: -5", "output_gb"),
        ("num_nodes: 1.5", "integer"),
        ("resources: {memory: lots}", "not a size"),
        ("resources: {use_spot: maybe}", "true, false or any"),
        ("resources: {infra: aws, region: x}", "already says where"),
        ("resources: {any_of: [{}], ordered: [{}]}", "not both"),
        ("resources: {accelerators: [T4, L4], any_of: [{}]}", "Write a set"),
        ("resources: {ports: 99999}", "not a port"),
        ("resources: {total_accelerators: 8}\nnum_nodes: 2", "max_nodes"),
        ("envs: {'A;B': 1}", "cannot name a variable"),
        ("tasks:\n- name: train\n- after: trian", r"line 3.*no task 'trian'.*mean train\?"),
        ("tasks:\n- {name: a}\n- {name: a}", "line 3.*two tasks"),
        ("tasks: [{name: a, after: b}, {name: b, after: a}]", "cycle: a after b after a"),
        ("tasks: [{name: a, after: a}]", "cycle: a after a"),
        ("tasks: []", "at least 1"),
        pytest.param("tasks:\n" + "- {}\n" * 1001, "limit of 1,000", id="too many tasks"),
        pytest.param(BOMB, "aliases", id="alias bomb"),
        pytest.param("a: " + "[" * 5000, "nest", id="deep nesting"),
        ("a: &a [*a]", "anchor"),
        ("", "empty"),
        ("- a", "key: value"),
    ],
)
def test_bad_input_is_named(text, message):
    with pytest.raises(InputError, match=message):
        parse_job(text)


def test_a_newer_format_is_refused():
    with pytest.raises(NewerFormatError):
        parse_job("version: 2")


KEYS = st.sampled_from(
    [
        "tasks",
        "resources",
        "accelerators",
        "any_of",
        "ordered",
        "hours",
        "after",
        "name",
        "inputs",
        "outputs",
        "infra",
        "cloud",
        "envs",
        "use_spot",
        "ports",
        "spot",
        "location",
        "gb",
        "image_id",
        "output_to",
        "disk_size",
    ]
)
SCALARS = (
    st.none()
    | st.integers(-1, 9)
    | st.floats()
    | st.sampled_from(["T4", "aws", "", "*", "a/b/c/d"])
)


@given(
    st.dictionaries(
        KEYS,
        st.recursive(
            SCALARS,
            lambda children: st.lists(children) | st.dictionaries(KEYS, children),
            max_leaves=8,
        ),
    )
)
def test_any_structure_loads_or_is_refused(data):
    try:
        job = load_job(data)
    except InputError:
        return
    assert type(job).model_validate(job.model_dump(mode="json", exclude_defaults=True)) == job


@pytest.mark.parametrize(
    "text",
    [
        "```yaml\nhours: 48\nresources:\n  max_hourly_cost: 2\n```\n",
        "hours:\xa048\nresources:\n\xa0\xa0max_hourly_cost:\xa02\n",
        "hours: 2 days\nresources: {max_hourly_cost: $2}",
        "hours: 48 hrs\nresources: {max_hourly_cost: 2, instance_type: TPU-VM}",
    ],
)
def test_a_job_as_people_paste_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text, encoding="utf-8")
    assert load_job(tmp_path / "job.yaml") == parse_job(
        "hours: 48\nresources: {max_hourly_cost: 2}"
    )


@pytest.mark.parametrize(
    ("text", "home"),
    [
        ("accelerators: T4", "under `resources`"),
        ("resources: {hours: 3}", "beside `resources`"),
        ("resources: {cpus: 2}\ntasks: [{name: a}]", "in each entry of `tasks`"),
        ("tasks: [{budget: 3}]", "at the top"),
    ],
)
def test_a_misplaced_field_is_told_where_it_goes(text, home):
    with pytest.raises(InputError, match=home):
        parse_job(text)


MISTYPED_SECRETS = [
    "%s: {TOKEN:hunter2}",
    "%s: {TOKEN=hunter2}",
    "%s: {TOKEN hunter2}",
    "%s: {TOKEN:hunter2, TOKEN:hunter2}",
    "%s: {TOKEN:hunter2: [a]}",
    "%s: {PW: a,hunter2$}",
    "%s: {hf_hunter2hunter2hunter2}",
    "%s: TOKEN=hunter2",
    "%s:\n  TOKEN:hunter2",
    "%s:\n  A: b\n  TOKEN:hunter2\n",
    "%s:\nTOKEN=hunter2: x",
    "{%s: , TOKEN:hunter2}",
    "%s:\n  PW: *hunter2",
    "%s:\n  PW: &hunter2",
    "%s:\n  PW: !hunter2",
    "%s:\n  PW: !!hunter2",
    "%s:\n  PW: !hunter2!x",
    "%s:\n  PW: @hunter2",
    "%s:\n  PW: 'hunter2",
    '%s:\n  PW: "hunter2\\q"',
    "%s:\n  PW: hunter2: x",
    "%s:\n  PW: [hunter2]",
    "%s:\n  PW: {hunter2}",
    "tasks:\n- %s: {TOKEN:hunter2}",
]


@pytest.mark.parametrize("loader", [yaml_parser._Loader, yaml.SafeLoader])
@pytest.mark.parametrize("field", ["secrets", "envs", "Secrets"])
def test_a_mistyped_secret_is_refused_and_not_repeated(monkeypatch, field, loader):
    monkeypatch.setattr(yaml_parser, "_Loader", loader)
    for text in MISTYPED_SECRETS:
        with pytest.raises(InputError, match=r"line \d") as caught:
            parse_job(text % field)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value)), text


def test_a_task_made_in_python_does_not_repeat_a_mistyped_secret():
    with pytest.raises(pydantic.ValidationError) as caught:
        Task(secrets={"TOKEN:hunter2": None})
    assert "hunter2" not in str(caught.value) + repr(caught.value)


def test_a_repr_shows_settings_and_no_secret():
    job = parse_job("envs: {MAX_TOKENS: 4096, DB_PASS: hunter2}\nsecrets: {S: hunter2}")
    for text in (repr(job), str(job), str(job.tasks[0])):
        assert "4096" in text and "hunter2" not in text


def test_a_value_that_yaml_takes_for_a_tag_is_not_lost_in_silence():
    for text in ("secrets:\n  PW: !abc123", "hours: 1\nrun: !abc123"):
        with pytest.raises(InputError, match=r"line 2: .*Put the value in quotes"):
            parse_job(text)
    with pytest.warns(OfferbookWarning, match="line 1: YAML drops a first word"):
        assert parse_job("hours: !mine 3").tasks[0].hours == 3
    [task] = parse_job("secrets: {PW: '!abc123', N: !!str 12, A: &a x, B: *a}").tasks
    assert task.secrets == {"PW": "!abc123", "N": "12", "A": "x", "B": "x"}


@pytest.mark.parametrize(
    "text",
    [
        "ignore: [a]",
        "zzz: 1",
        "resources: {ignore: [a]}",
        "resources: {zzz: 1}",
        "resources: {accelerators_order: true}",
        "resources: {any_of: [{zzz: 1}]}",
        "tasks: [{}]\nignored: [a]",
    ],
)
def test_an_internal_field_is_never_offered(text):
    with pytest.raises(InputError) as caught:
        parse_job(text)
    advice = str(caught.value).split("unknown field.")[1]
    assert "ignored" not in advice and "in_order" not in advice


def test_a_job_that_holds_internal_fields_still_loads():
    with pytest.warns(OfferbookWarning):
        [task] = parse_job("ignored: [service]\npool: a\nresources: {ignored: [hooks]}").tasks
    assert (task.ignored, task.resources.ignored) == (["pool", "service"], ["hooks"])


def test_a_tagged_value_under_envs_loads_with_a_warning():
    with pytest.warns(OfferbookWarning, match="YAML drops a first word") as warned:
        [task] = parse_job("envs:\n  A: !Ref hunter2").tasks
    assert task.envs == {"A": "hunter2"}
    assert "hunter2" not in str(warned[0].message)


def test_a_tagged_value_under_secrets_is_refused_and_not_repeated():
    text = "secrets:\n  PW: !a hunter2"
    with pytest.raises(InputError, match="line 2") as caught:
        parse_job(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_secrets_as_a_list_names_the_form_that_works():
    with pytest.warns(OfferbookWarning, match="as a list. Write `NAME:`"):
        parse_job("secrets: [PW]")
