"""Maps Buckets to Sources."""

from gitopsd.config.flux.installation import FluxInstallation
from gitopsd.config.flux.sources import check_cloud_identity, check_direct_connection
from gitopsd.config.input_object import InputObject
from gitopsd.core.objects.identity import Json
from gitopsd.core.syntax.bucket_url import bucket_url


def source_spec(bucket: InputObject, installation: FluxInstallation) -> Json:
    spec = bucket.spec
    spec.pass_over("accessFrom")
    provider, endpoint = spec.text("provider", "generic"), spec.text("endpoint")
    mapped = spec.pick("interval", "timeout", "ignore", "suspend", "region", "insecure") | {
        "url": bucket_url(spec.text("bucketName"), spec.text("prefix")),
        "endpoint": endpoint,
        "provider": provider,
        **{name: spec.child(name).pick("name") for name in ("secretRef", "certSecretRef", "proxySecretRef")},
    }
    if provider != "generic" and not mapped["secretRef"]:
        check_cloud_identity(bucket, installation)
        check_direct_connection(bucket, "proxySecretRef", *(("certSecretRef",) if provider == "aws" else ()))
    if provider in ("azure", "gcp"):
        # Flux reads these only for S3, and knows Google's address.
        unused = ("region", "insecure", "certSecretRef", *(("endpoint",) if provider == "gcp" else ()))
        spec.pass_over(*unused)
        mapped |= dict.fromkeys(unused)
        mapped["insecure"] = provider == "azure" and endpoint.startswith("http://")
    if "sts" in spec:
        if provider == "aws" and mapped["secretRef"]:
            spec.pass_over("sts")
        else:
            spec.lose("sts", "give an access key in secretRef or, for AWS, set AWS_ENDPOINT_URL_STS for gitopsd")
    return mapped
