"""What every result says about the call that made it."""


class Noted:
    """`stale` says why a result may be out of date, if it may. `notices` holds the lines that the
    CLI would print to stderr during its call. Neither takes part in comparisons."""

    stale: str | None = None
    notices: tuple[str, ...] = ()

    def notes_as_json(self) -> dict[str, object]:
        return {
            **({"stale": self.stale} if self.stale else {}),
            **({"notices": list(self.notices)} if self.notices else {}),
        }
