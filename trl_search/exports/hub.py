"""Upload a run as a dataset repository, in one commit, or a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoCard
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalTokenNotFoundError
from huggingface_hub.utils import httpx, validate_repo_id

from trl_search.errors import InputError, RunError
from trl_search.exports.parquet import OUR_FILE

logger = logging.getLogger(__name__)


def open_repository(repo_id: str, public: bool, token: str | None = None, repo_type: str = "dataset") -> str:
    """Make sure that a push will be allowed, creating the repository if need be. Returns its full name."""
    api = HfApi(token=token)
    with _explained(repo_id):
        validate_repo_id(repo_id)
        user = api.whoami()["name"]
        repo_id = repo_id if "/" in repo_id else f"{user}/{repo_id}"
        api.create_repo(repo_id, repo_type=repo_type, private=not public, exist_ok=True)
        api.auth_check(repo_id, repo_type=repo_type, write=True)
        info = api.repo_info(repo_id, repo_type=repo_type)
        if not info.private and not public:
            raise InputError(f"{repo_id} is public. To publish there, say so with `--hub_public` (`public=True`).")
        if info.private and public:
            logger.warning("%s exists and is private, and stays so. Its settings on the Hub can change that.", repo_id)
        if _holds_other_work(api, repo_id, repo_type):
            raise InputError(f"{repo_id} holds another {repo_type}, which a push would replace. Use a new name.")
    return repo_id


def _holds_other_work(api: HfApi, repo_id: str, repo_type: str) -> bool:
    if api.file_exists(repo_id, "README.md", repo_type=repo_type):
        card = RepoCard.load(api.hf_hub_download(repo_id, "README.md", repo_type=repo_type))
        if "trl-search" in (card.data.get("tags") or ()):
            return False
        if card.text.strip() or card.data.get("configs"):
            return True
    return repo_type == "model" and api.file_exists(repo_id, "config.json")


def upload_model(repo_id: str, folder: Path) -> str:
    """In place of the weights of an earlier push, and without the problems. Returns the repository's address."""
    api = HfApi()
    with _explained(repo_id, again="run the same command again"):
        api.upload_folder(
            repo_id=repo_id,
            folder_path=folder,
            ignore_patterns="_*",
            delete_patterns="model*.safetensors*",
            commit_message="Upload with trl-search",
        )
    return f"{api.endpoint}/{repo_id}"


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
def _explained(repo_id: str, again: str = "repeat it with `trl-search push`") -> Iterator[None]:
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
        raise RunError(f"The push to {repo_id} failed ({reason}). Nothing is lost: {again}.") from error
