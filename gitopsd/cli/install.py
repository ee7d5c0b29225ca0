import re
import shlex
from typing import TYPE_CHECKING

import click

from gitopsd.cli.invocation import Invocation
from gitopsd.cli.options import Command, flag, url_options

if TYPE_CHECKING:
    from gitopsd.cli.installing.installer import Wanted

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
    git_password_file: str | None,
    git_identity_file: str | None,
    git_known_hosts_file: str | None,
    git_ca_file: str | None,
) -> int:
    """Put the daemon, its API token, the Git credentials and a first Source and App in --state-namespace.

    No image is published: build the Dockerfile, push the result, and name it with --image. Needs kustomize on PATH.
    Running it again keeps the token, the credentials and the configuration.
    """
    if not invocation.url or "config" in invocation.typed:
        raise click.UsageError("Say what to deploy with --url URL; install takes no --config.")
    if no_secrets and not export:
        raise click.UsageError("--no-secrets goes with --export.")
    if image is not None and not re.fullmatch(r"[\w\[][\w.:/@\[\]-]*", image, re.ASCII):
        raise click.UsageError("Write --image as in registry.example.com/gitopsd:1.0.")

    from gitopsd.cli.installing.first_app import first_app, read_credentials
    from gitopsd.cli.installing.installer import Wanted, as_before, installed

    files = {
        "password": git_password_file,
        "identity": git_identity_file,
        "known_hosts": git_known_hosts_file,
        "ca.crt": git_ca_file,
    }
    credentials, settings = read_credentials(git_username, files), invocation.settings()
    url, namespace = invocation.url, settings.state_namespace

    def wanted_with(overlay: str | None) -> Wanted:
        deploys_to = invocation.namespace or (namespace if overlay == "one-namespace" else None)
        if overlay == "one-namespace" and deploys_to != namespace:
            raise click.UsageError("With one-namespace, Apps deploy to --state-namespace; leave out --namespace.")
        return Wanted(namespace, first_app(url, invocation.path, deploys_to, namespace, credentials), overlay, image)

    wanted = wanted_with(overlay)
    if export:
        _export(wanted, invocation.as_json, no_secrets)
        return 0

    from gitopsd.cli.installing import installer
    from gitopsd.cli.view import output
    from gitopsd.runtime.services import connect

    target = connect(settings).with_timeout(_TIMEOUT)
    deployment = installed(target, namespace)
    # The App's default namespace follows the overlay, which may be the installed one.
    wanted = as_before(wanted_with(as_before(wanted, deployment).overlay), deployment)
    rows = []
    for obj, action in installer.install(target, wanted):
        rows.append({"kind": obj["kind"], "name": obj["metadata"]["name"], "action": action})
        if not invocation.as_json:
            output.write_lines(output.paragraph(0, "{kind}/{name} {action}".format_map(rows[-1])))
    if invocation.as_json:
        output.write_json({"namespace": namespace, "objects": rows})
    else:
        output.write_data(_next_steps(invocation, namespace, installer.TOKEN_SECRET))
    if wanted.image is None:
        click.echo(_NO_IMAGE, err=True)
    return 0


def _export(wanted: "Wanted", as_json: bool, no_secrets: bool) -> None:
    from gitopsd.cli.installing.installer import exported
    from gitopsd.cli.view import output
    from gitopsd.core.syntax.yaml.writer import write_documents

    objects = [obj for obj in exported(wanted) if not (no_secrets and obj["kind"] == "Secret")]
    if as_json:
        output.write_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        output.write_data(write_documents(objects))
    if not no_secrets:
        click.echo("The output holds Secrets, among them a new API token. For Git, add --no-secrets.", err=True)
    if wanted.image is None:
        click.echo(_NO_IMAGE, err=True)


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
