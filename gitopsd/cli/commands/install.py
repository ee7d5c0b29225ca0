"""`gitopsd install`, which puts the daemon in a cluster. `cli.installing` does the work."""

import re
import shlex

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, flag, url_options

_TIMEOUT = 300
_NO_IMAGE = "No gitopsd image is published: build the Dockerfile, push the result, and name it with --image."


@click.command(
    cls=Command,
    shared=url_options(),
    short_help="Put the daemon in a cluster.",
    params=[
        flag("--image", metavar="NAME", help="Your build of the Dockerfile. Default: the installed one."),
        flag(
            "--overlay",
            type=click.Choice(["base", "high-availability", "one-namespace"]),
            help="Default: the installed one, or base.",
        ),
        click.Option(["--export"], is_flag=True, help="Print the manifests, Secrets included, and use no cluster."),
        click.Option(["--no-secrets"], is_flag=True, help="With --export: leave the Secrets out, as for Git."),
        flag("--git-username", metavar="NAME", help="Default: git."),
        flag("--git-password-file", metavar="FILE", help="A password, token or passphrase. Or GITOPSD_GIT_PASSWORD."),
        flag("--git-identity-file", metavar="FILE", help="A private SSH key."),
        flag("--git-known-hosts-file", metavar="FILE", help="The SSH server's keys."),
        flag("--git-ca-file", metavar="FILE", help="The authority of the HTTPS server's certificate."),
    ],
)
def install(
    invocation: Invocation,
    image: str | None,
    overlay: str | None,
    export: bool,
    no_secrets: bool,
    git_username: str | None,
    **files: str | None,
) -> int:
    """Put the daemon, its API token, the Git credentials and a first Source and App in --state-namespace.

    No image is published: build the Dockerfile, push the result, and name it with --image. Needs kustomize on PATH.
    If the path is a Helm chart, the App is a Helm release.
    Running it again keeps the token, the credentials and the configuration.
    """
    if not invocation.url or "config" in invocation.typed:
        raise click.UsageError("Say what to deploy with --url URL; install takes no --config.")
    if no_secrets and not export:
        raise click.UsageError("--no-secrets goes with --export.")
    if image is not None and not re.fullmatch(r"[\w\[][\w.:/@\[\]-]*", image, re.ASCII):
        raise click.UsageError("Write --image as in registry.example.com/gitopsd:1.0.")

    from gitopsd.cli.installing import installer
    from gitopsd.cli.installing.first_app import first_app, read_credentials
    from gitopsd.cli.view import output

    credentials, settings = read_credentials(git_username, files), invocation.settings()
    url, namespace = invocation.url, settings.state_namespace

    def wanted_with(overlay: str | None) -> installer.Wanted:
        deploys_to = invocation.namespace or (namespace if overlay == "one-namespace" else None)
        if overlay == "one-namespace" and deploys_to != namespace:
            raise click.UsageError("With one-namespace, Apps deploy to --state-namespace; leave out --namespace.")
        app = first_app(url, invocation.path, deploys_to, namespace, credentials)
        return installer.Wanted(namespace, app, overlay, image)

    wanted = wanted_with(overlay)
    if export:
        objects = installer.exported(wanted, _warn)
        invocation.show_objects([obj for obj in objects if not (no_secrets and obj["kind"] == "Secret")])
        if not no_secrets:
            click.echo("The output holds Secrets, among them a new API token. For Git, add --no-secrets.", err=True)
    else:
        from gitopsd.runtime.services import connect

        client = connect(settings).with_timeout(_TIMEOUT)
        deployment = installer.installed(client, namespace)
        # The App's default namespace follows the overlay, which may be the installed one.
        overlay = installer.as_before(wanted, deployment).overlay
        wanted = installer.as_before(wanted_with(overlay), deployment)
        entries = []
        for obj, action in installer.install(client, wanted, _warn):
            entries.append({"kind": obj["kind"], "name": obj["metadata"]["name"], "action": action})
            if not invocation.as_json:
                output.write_lines(output.paragraph(0, "{kind}/{name} {action}".format_map(entries[-1])))
        if invocation.as_json:
            output.write_json({"namespace": namespace, "objects": entries})
        else:
            output.write_data(_next_steps(invocation, namespace, installer.TOKEN_SECRET))
    if wanted.image is None:
        click.echo(_NO_IMAGE, err=True)
    return 0


def _warn(text: str) -> None:
    from gitopsd.report.logs import printable

    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


def _next_steps(invocation: Invocation, namespace: str, token_secret: str) -> str:
    chosen = {"kubeconfig": invocation.kubeconfig, "context": invocation.context, "namespace": namespace}
    kubectl = shlex.join(["kubectl", *(f"--{name}={value}" for name, value in chosen.items() if value)])
    return f"""
To wait for the daemon, get its token and reach its API:
  {kubectl} rollout status deployment/gitopsd
  export GITOPSD_API_TOKEN=$({kubectl} get secret {token_secret} -o jsonpath='{{.data.token}}' | base64 -d)
  {kubectl} port-forward service/gitopsd 8080 &
  gitopsd status
"""
