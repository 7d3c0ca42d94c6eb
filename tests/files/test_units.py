import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from fabric_schemas import units
from fabric_schemas.units import (
    GIB,
    HOUR_MS,
    MIB,
    MINUTE_MS,
    format_bytes,
    format_cpu,
    format_duration,
    format_time,
    parse_bytes,
    parse_cpu,
    parse_duration,
    parse_gpu,
    parse_kubernetes_quantity,
    parse_time,
)

PARSERS = [parse_bytes, parse_cpu, parse_gpu, parse_duration, parse_time, parse_kubernetes_quantity]


@pytest.mark.parametrize(
    ("parse", "written", "expected"),
    [
        (parse_bytes, "32Gi", 32 * GIB),
        (parse_bytes, "32 GiB", 32 * GIB),
        (parse_bytes, "32GB", 32 * 10**9),
        (parse_bytes, "32 gb", 32 * 10**9),
        (parse_bytes, "46G", 46 * 10**9),
        (parse_bytes, "512M", 512 * 10**6),
        (parse_bytes, "1.2Gi", 1_288_490_189),
        (parse_bytes, 0, 0),
        (parse_cpu, "500m", 500),
        (parse_cpu, 1.5, 1500),
        (parse_cpu, 6, 6000),
        (parse_gpu, 0.29, 290),
        (parse_duration, "90m", 90 * MINUTE_MS),
        (parse_duration, "1h30m", 90 * MINUTE_MS),
        (parse_duration, "1 Hour 30 min", 90 * MINUTE_MS),
        (parse_duration, "1.5h", 90 * MINUTE_MS),
        (parse_duration, "04:00:00", 4 * HOUR_MS),
        (parse_duration, "2-12:00:00", 60 * HOUR_MS),
        (parse_duration, "2-00:00", 48 * HOUR_MS),
        (parse_duration, "2-00", 48 * HOUR_MS),
        (parse_duration, "0-1:30", 90 * MINUTE_MS),
        (parse_duration, "00:90:00", 90 * MINUTE_MS),
        (parse_duration, "250ms", 250),
        (parse_time, "1970-01-01T01:00:00Z", HOUR_MS),
        (parse_time, "1970-01-01 03:00:00.5+02:00", HOUR_MS + 500),
        (parse_kubernetes_quantity, "1288490188800m", 1_288_490_189),
        (parse_kubernetes_quantity, "129e6", 129_000_000),
        (parse_kubernetes_quantity, "1E", 10**18),
        (parse_kubernetes_quantity, "64", 64),
    ],
)
def test_quantities_are_read_as_people_write_them(parse, written, expected):
    assert parse(written) == expected


@pytest.mark.parametrize(
    ("parse", "written", "advice"),
    [
        (parse_bytes, 32, "no unit: write 32Gi"),
        (parse_bytes, "512m", "ambiguous .* write 512Mi"),
        (parse_bytes, "1,5Gi", "use a point"),
        (parse_bytes, "-1Gi", "negative"),
        (parse_bytes, "99999999Pi", "too large"),
        (parse_bytes, True, "expected a size"),
        (parse_cpu, "0.0001", "finer than a thousandth"),
        (parse_cpu, "2Gi", "number of cores"),
        (parse_cpu, float("nan"), "number of cores"),
        (parse_duration, 60, "no unit"),
        (parse_duration, "4:00", "ambiguous"),
        (parse_duration, "2027-01", "not a duration"),
        (parse_duration, "1h30", "not a duration"),
        (parse_duration, "1h2h", "twice"),
        (parse_time, "2027-01-02T06:00:00", "no time zone"),
        (parse_time, "01/02/2027", "not a time"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_by_name(parse, written, advice):
    with pytest.raises(ValueError, match=advice):
        parse(written)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (format_bytes(32 * GIB), "32Gi"),
        (format_bytes(39538 * MIB), "38.6Gi"),
        (format_bytes(46 * 10**9), "46GB"),
        (format_bytes(0), "0B"),
        (format_cpu(10_000), "10"),
        (format_cpu(250), "0.25"),
        (format_duration(14 * MINUTE_MS + 20_000), "14m"),
        (format_duration(90 * MINUTE_MS), "1h30m"),
        (format_duration(0), "0s"),
        (format_time(1500), "1970-01-01T00:00:01.500Z"),
    ],
)
def test_messages_get_short_forms(text, expected):
    assert text == expected


@pytest.mark.parametrize("kind", ["Bytes", "Millicores", "GpuMilli", "Duration", "Timestamp"])
@given(amount=st.integers(0, 10**14))
def test_what_is_written_reads_back_exactly(kind, amount):
    adapter = TypeAdapter(getattr(units, kind))
    assert adapter.validate_json(adapter.dump_json(amount)) == amount


@given(
    st.one_of(
        st.text("0123456789.,:-+ eEmMhdsGiBTZ", max_size=30),
        st.text(max_size=100),
        st.floats(),
        st.integers(),
        st.none(),
    )
)
def test_any_input_gives_an_integer_or_a_clear_error(value):
    for parse in PARSERS:
        try:
            assert type(parse(value)) is int
        except ValueError as error:
            assert any(word in str(error) for word in ("write", "such as", "too large"))  # noqa: PT017
