"""Upload a run as a dataset repository, in one commit."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, DatasetCard, HfApi
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalTokenNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

from trl_search.errors import InputError, RunError
from trl_search.exports.parquet import OUR_FILE

logger = logging.getLogger(__name__)


def open_repository(repo_id: str, public: bool, token: str | None = None) -> str:
    """Make sure that a push will be allowed, creating the repository if need be. Returns its full name."""
    api = HfApi(token=token)
    with _explained(repo_id):
        validate_repo_id(repo_id)
        user = api.whoami()["name"]
        repo_id = repo_id if "/" in repo_id else f"{user}/{repo_id}"
        api.create_repo(repo_id, repo_type="dataset", private=not public, exist_ok=True)
        api.auth_check(repo_id, repo_type="dataset", write=True)
        info = api.dataset_info(repo_id)
        if not info.private and not public:
            raise InputError(f"{repo_id} is public. To publish there, say so with `--hub_public` (`public=True`).")
        if info.private and public:
            logger.warning("%s exists and is private, and stays so. Its settings on the Hub can change that.", repo_id)
        if api.file_exists(repo_id, "README.md", repo_type="dataset"):
            card = DatasetCard.load(api.hf_hub_download(repo_id, "README.md", repo_type="dataset"))
            if "trl-search" not in (card.data.get("tags") or ()) and (card.text.strip() or card.data.get("configs")):
                raise InputError(f"{repo_id} holds another dataset, whose card a push would replace. Use a new name.")
    return repo_id


def upload(repo_id: str, folder: Path, files: list[str], card: str, token: str | None = None) -> str:
    """Add the card and `files`, and remove the data files of earlier pushes. Returns the repository's address."""
    api = HfApi(token=token)
    with _explained(repo_id):
        stale = [
            name
            for name in api.list_repo_files(repo_id, repo_type="dataset")
            if OUR_FILE.fullmatch(name) and name not in files
        ]
        operations = [
            CommitOperationAdd("README.md", card.encode()),
            *(CommitOperationAdd(name, folder / name) for name in files),
            *map(CommitOperationDelete, stale),
        ]
        api.create_commit(repo_id, operations, commit_message="Upload with trl-search", repo_type="dataset")  # type: ignore[arg-type]
    return f"{api.endpoint}/datasets/{repo_id}"


@contextmanager
def _explained(repo_id: str) -> Iterator[None]:
    log_in = "Log in with `hf auth login`, with a token that may write there."
    try:
        yield
    except HFValidationError as error:
        raise InputError(f"{repo_id!r} is not a repository's name. {error}") from error
    except LocalTokenNotFoundError as error:
        raise InputError(f"Pushing to {repo_id} needs a token. {log_in}") from error
    except (HfHubHTTPError, httpx.HTTPError, RuntimeError) as error:
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403):
            raise InputError(f"The Hub does not let this token write to {repo_id}. {log_in}") from error
        reason = str(error).strip().partition("\n")[0]
        raise RunError(
            f"The push to {repo_id} failed ({reason}). Nothing is lost: repeat it with `trl-search push`."
        ) from error
