"""Objects that show as sentences and tables, both in a terminal and in a notebook."""

from html import escape

import pandas as pd

Display = list[str | pd.DataFrame]
DIGITS = "{:.4f}".format


class Shown:
    def _display(self) -> Display:
        raise NotImplementedError

    def __repr__(self) -> str:
        parts = self._display()
        return "\n".join(
            own if isinstance(own, str) else own.to_string(float_format=DIGITS, na_rep="") for own in parts
        )

    def _repr_html_(self) -> str:
        """The classes keep a notebook from reading a user's $x$ as a formula."""
        parts = (
            f"<p>{escape(own)}</p>" if isinstance(own, str) else own.to_html(float_format=DIGITS, na_rep="")
            for own in self._display()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
