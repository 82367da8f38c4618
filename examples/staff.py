"""Who may answer, and who may repair: the check that both example services make.

    export STAFF='{"ada": {"token": "...", "roles": ["reviewer"]}}'

It stands for your own sign-in. Without STAFF, nobody may do either.
"""

import json
import os
import secrets
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer


def with_role(role: str) -> Callable[..., str]:
    def name(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> str:
        for known, member in json.loads(os.environ.get("STAFF", "{}")).items():
            if secrets.compare_digest(given.credentials.encode(), member["token"].encode()):
                if role in member["roles"]:
                    return str(known)
                raise HTTPException(403, f"this takes the role {role}")
        raise HTTPException(401, "the token is not known")

    return name


Reviewer = Annotated[str, Depends(with_role("reviewer"))]
Operator = Annotated[str, Depends(with_role("operator"))]
