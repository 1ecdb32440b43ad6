"""`pytest --tiletwin`: a project's Triton and Gluon tests with no GPU. An error fails its test."""

from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tiletwin.programs.session import Session


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tiletwin").addoption
    add("--tiletwin", action="store_true", help="Run Triton kernels in tiletwin's simulator.")
    add("--tiletwin-gpu", default="h100", metavar="NAME", help="The GPU to simulate.")
    add(
        "--tiletwin-kernel",
        action="append",
        default=[],
        metavar="PATTERN",
        help="Check only these.",
    )
    add(
        "--tiletwin-waive",
        action="append",
        default=[],
        metavar="KIND[:FILE][:LINE]",
        help="Leave out these findings.",
    )
    add("--tiletwin-all-configs", action="store_true", help="Check every config of an autotuner.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may ask for the GPU as it is imported, so the simulated one comes first."""
    options = early_config.known_args_namespace
    if not options.tiletwin:
        return
    from tiletwin.programs.python.patches import patched
    from tiletwin.programs.session import Session
    from tiletwin.reference.base.errors import TiletwinError

    stack = ExitStack()
    early_config.add_cleanup(stack.close)
    try:
        session = Session(
            options.tiletwin_gpu,
            kernels=options.tiletwin_kernel,
            waive=options.tiletwin_waive,
            all_configs=options.tiletwin_all_configs,
        )
        stack.enter_context(patched(session))
    except TiletwinError as error:
        raise pytest.UsageError(f"--tiletwin: {error}") from None
    early_config.pluginmanager.register(_Judge(session))


class _Judge:
    """Gives each test the findings that were made while it ran."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        # Remarks and warnings, which fail no test. Many tests may meet one line's warning.
        self._others: dict[str, str] = {}
        self._pending: dict[str, str] = {}  # those that no report has carried yet
        self._ways: Counter[str] = Counter()  # how the launches were run
        self._unmatched = set(session.patterns)
        session.write = lambda text: None

    def pytest_report_header(self) -> str:
        return f"tiletwin: kernels run on a simulated {self._session.device.gpu.name}"

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, Any]:
        return self._judged((yield))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        return (yield from self._failing_on_errors())

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        """Under xdist, what the workers found reaches the summary this way."""
        self._others |= getattr(report, "tiletwin_remarks", {})
        self._ways.update(getattr(report, "tiletwin_ways", {}))
        self._unmatched -= set(getattr(report, "tiletwin_matched", ()))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        report.tiletwin_remarks, self._pending = self._pending, {}
        report.tiletwin_ways = dict(self._session.ways)
        report.tiletwin_matched = list(self._session.matched)
        self._session.rows.clear()
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """A misspelled pattern must not pass for a clean run."""
        if self._unmatched and self._ways and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        ways = ", ".join(f"{count} {way}" for way, count in self._ways.items())
        lines = [*self._others.values(), f"Launches: {ways or 'none'}."]
        lines += [f"No kernel matches {x!r}, so it checked none." for x in sorted(self._unmatched)]
        terminalreporter.section("tiletwin")
        terminalreporter.write_line("\n".join(lines))

    def _failing_on_errors(self) -> Generator[None, Any, Any]:
        """A test that fails anyway keeps its own error, with the findings as a note on it."""
        try:
            result = yield
        except Exception as error:
            if errors := self._take_errors():
                error.add_note("" if errors in str(error) else errors)
            raise
        if errors := self._take_errors():
            pytest.fail(errors, pytrace=False)
        return result

    def _judged(self, report: pytest.CollectReport) -> pytest.CollectReport:
        if errors := self._take_errors():
            report.outcome, report.longrepr = "failed", errors
        return report

    def _take_errors(self) -> str:
        session = self._session
        warnings = [each for each in session.findings if each.severity == "warning"]
        self._pending |= {remark: remark for remark in session.remarks}
        self._pending |= {f"{each.where}: {each.kind}": str(each) for each in warnings}
        errors = "\n".join(map(str, session.errors))
        session.remarks.clear()
        if session.findings:
            session.forget_findings()
        return errors
