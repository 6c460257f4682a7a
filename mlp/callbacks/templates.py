"""File name templates, such as "{epoch:02d}.safetensors"."""

import string


def parse_template_fields(template: str) -> list[str]:
    return [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]


def require_fold_field(template: str) -> None:
    if "fold" not in parse_template_fields(template):
        raise ValueError(
            f"All folds would write to {template}. Put {{fold}} in the name, "
            "as in 'best-{fold}.safetensors'."
        )
