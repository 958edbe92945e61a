"""AWS clients that use the default credential chain, and readable messages for their errors."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rlbake.errors import BadInputError, RlbakeError

_ATTEMPTS = 8  # some of ECR's quotas are as low as ten calls a second
_BAD_KEYS = re.compile(r"ExpiredToken|UnrecognizedClient|InvalidClientTokenId|InvalidSignature|SignatureDoesNotMatch")
_LOG_IN = "Run `aws configure` or `aws sso login`, or set AWS_PROFILE."


class NoCredentialsError(RlbakeError):
    """The credential chain found no valid credentials."""


def client(service: str, region: str | None) -> Any:
    # boto3 takes a third of a second to import, which no other command should pay.
    import boto3
    from botocore.config import Config

    with explained(service):
        session: Any = boto3.Session(region_name=region or os.environ.get("AWS_REGION") or None)
        try:
            return session.client(service, config=Config(retries={"mode": "standard", "max_attempts": _ATTEMPTS}))
        except ValueError as error:
            raise BadInputError(f"{str(error).rstrip('.')}.", "Correct the region, or AWS_ENDPOINT_URL.") from error


class Clients:
    """Clients that are made anew after an error, and so find the credentials that have been renewed since."""

    def __init__(self, region: str) -> None:
        self._region, self._made = region, dict[str, Any]()

    @contextmanager
    def using(self, service: str) -> Iterator[Any]:
        api = self._made.pop(service, None) or client(service, self._region)
        with explained(service):
            yield api
        self._made[service] = api


@contextmanager
def explained(service: str) -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.NoRegionError as error:
        raise BadInputError("No AWS region is set.", "Pass --region, or set AWS_REGION.") from error
    except (exceptions.ProfileNotFound, exceptions.InvalidRegionError, exceptions.ParamValidationError) as error:
        raise BadInputError(
            f"{str(error).rstrip('.')}.", "Correct the AWS profile, region or flag that it names."
        ) from error
    except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError) as error:
        raise NoCredentialsError("No AWS credentials were found.", _LOG_IN) from error
    except (exceptions.SSOError, exceptions.TokenRetrievalError, exceptions.CredentialRetrievalError) as error:
        raise NoCredentialsError("The AWS profile returned no credentials.", _LOG_IN, details=str(error)) from error
    except exceptions.ClientError as error:
        raise _client_error(service, error) from error
    except exceptions.BotoCoreError as error:
        raise RlbakeError(f"Could not use {service}: {error}", "Check the network and the region.") from error


def code_of(error: Any) -> str:
    return str(getattr(error, "response", {}).get("Error", {}).get("Code", ""))


def denial(message: str, action: str) -> RlbakeError:
    """AWS usually names the action, which need not be the one that was called: a job also needs iam:PassRole."""
    named = re.search(r"perform:? ([\w-]+:\w+)", message)
    fix = "Add that action to your IAM policy. docs/aws.md has a minimal policy."
    return RlbakeError(f"AWS denied {named[1] if named else action}.", fix, details=message)


def _client_error(service: str, error: Any) -> RlbakeError:
    code, message = code_of(error), error.response.get("Error", {}).get("Message", "")
    if _BAD_KEYS.search(code):
        return NoCredentialsError(f"AWS does not accept these credentials ({code}).", _LOG_IN)
    if "AccessDenied" in code or "NotAuthorized" in code:
        return denial(message, f"{service}:{error.operation_name}")
    if "Throttl" in code:
        return RlbakeError(f"AWS kept throttling {service}:{error.operation_name}.", "Wait a minute, then try again.")
    return RlbakeError(f"AWS refused {service}:{error.operation_name} ({code}): {message}", "Correct that, and retry.")
