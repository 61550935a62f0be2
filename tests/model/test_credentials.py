import random
import string

import pytest

from pibmo_relay.model.credentials import environment_secrets, find_credential

# Made here from parts, so that no scanner takes this file for a leak.
_random = random.Random(7)
LOWER = string.ascii_lowercase + string.digits
BEGIN = "-----BEGIN OPENSSH " + "PRIVATE KEY-----"


def some(length, alphabet=string.ascii_letters + string.digits):
    return "7" + "".join(_random.choices(alphabet, k=length - 1))


def kind_in(text, known=None):
    found = find_credential(text.encode(), known or {})
    return found and found.kind


SECRETS = [
    (f"sgit_private_vault_{some(24, LOWER)}:{some(8, LOWER)}", "a vault key"),
    (f"{some(24, LOWER)}:{some(8, LOWER)}", "a vault key"),
    (f"sgit_private_read_{some(64, '0123456789abcdef')}", "a vault read key"),
    (f"{some(64, '0123456789abcdef')}:62t9bjmy", "a vault read key"),
    (f"{BEGIN}\r\n{some(70)}", "a private key"),
    (f"{BEGIN}\\n{some(64)}\\n", "a private key"),
    (f"{BEGIN}\n12:00:01 +{some(64)}", "a private key"),
    (f"AGE-SECRET-KEY-1{some(58)}", "a private key"),
    (f"ghp_{some(36)}", "a GitHub token"),
    (f"github_pat_{some(22)}_{some(59)}", "a GitHub token"),
    (f"glpat-{some(20)}", "a GitLab token"),
    (f"AKIA{some(16, string.ascii_uppercase)}", "an AWS key"),
    (f"aws_secret_access_key = {some(39)}/", "an AWS key"),
    (f"AWS_SECRET_ACCESS_KEY={some(40)}", "an AWS key"),
    (f"xoxb-{some(12, string.digits)}-{some(24)}", "a Slack token"),
    (f"https://hooks.slack.com/services/T{some(8)}/B{some(8)}/{some(24)}", "a Slack token"),
    (f"sk-ant-api03-{some(90)}", "an API key"),
    (f"AIza{some(35)}", "an API key"),
    (f"sk_live_{some(24)}", "an API key"),
    (f"hf_{some(34)}", "an API key"),
    (f"npm_{some(36)}", "a package registry token"),
    (f"pypi-Ag{some(90)}", "a package registry token"),
    (f"eyJ{some(30)}.eyJ{some(60)}.{some(43)}", "a JSON web token"),
    (f"Authorization: Bearer {some(32)}", "a bearer token"),
    (f"postgres://app:{some(12)}@db.internal/app", "a password in a URL"),
]


@pytest.mark.parametrize(("secret", "kind"), SECRETS, ids=range(len(SECRETS)))
def test_a_credential_is_found_wherever_it_stands(secret, kind):
    for form in ("{}", "Use {} now.", '+KEY="{}"\r\n', "鍵は{}です", "\0\xff{}\0"):
        assert kind_in(form.format(secret)) == kind


@pytest.mark.parametrize(
    "text",
    [
        f"commit {'0f' * 20}, sha256:{'0f' * 32}, {'0f' * 32}:README, {'0f' * 12}:20260101",
        f"sgit_public_read_{'0f' * 32}:vault001",
        "Set GITHUB_TOKEN, see task-management-for-long-running-agents and sk-learn.",
        f'if line == "{BEGIN}":\n    raise UnsupportedAlgorithmException',
        f"{BEGIN}\n...\n-----END OPENSSH PRIVATE KEY-----\n{some(64)}",
        "AKIAIOSFODNN7" + "EXAMPLE",
        f"{BEGIN}\\n{some(59)}...{some(7)}\\n",
        f"ghp_{'x' * 36} or sk-ant-your-api-key-goes-in-this-place or ghp_{'0' * 36}",
        "Authorization: Bearer YOUR_OAUTH2_ACCESS_TOKEN_HERE",
        "postgres://app:password123@db/app and https://me:${TOKEN_2}@example.test",
        "sgit_private_vault_<passphrase>:vault001",
    ],
)
def test_talk_about_credentials_passes(text):
    assert kind_in(text) is None


def test_a_placeholder_hides_no_real_token_beside_or_behind_it():
    found = find_credential(f"ghp_{'x' * 36}\n\nexample\\nghp_{some(36)}".encode(), {})
    assert found == ("a GitHub token", 3)


def test_only_variables_that_look_like_secrets_count():
    known = environment_secrets(
        {
            "DB_PASSWORD": "three plain words\n",
            "SHORT_TOKEN": "words",
            "FILE_TOKEN": "/run/secrets/token",
            "CI_API_KEY": "placeholder-value",
            "EDITOR": "a rather long value",
        }
    )
    assert known == {b"three plain words": "the value of DB_PASSWORD"}
    assert kind_in("It is three plain words.", known) == "the value of DB_PASSWORD"
