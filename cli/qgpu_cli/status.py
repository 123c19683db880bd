"""`qgpu status`."""

from qgpu_cli import options
from qgpu_cli.options import Format


def status(
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    namespace: options.Namespace = None,
    output: options.Output = Format.TABLE,
) -> None:
    """Show every node and card, who holds them, and which pods are waiting.

    Example: qgpu status -n team-a -o json
    """
    import asyncio

    from qgpu_cli.report import read_report
    from qgpu_cli.tables import print_report

    report = asyncio.run(read_report(kubeconfig, context, namespace))
    if output is Format.TABLE:
        print_report(report)
    else:
        options.print_data(report, output)
