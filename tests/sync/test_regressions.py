"""Bugs that the stress suite found, each reduced to the state that shows it."""


def test_archiving_again_pushes_the_marker_that_is_still_queued(team):
    sent = team.lead.send()
    team.analyst.inbox()
    team.analyst.do("archive", sent.id, queue=True)

    assert team.analyst.do("archive", sent.id, queue=True).delivery == "queued"
    assert team.analyst.do("archive", sent.id).delivery == "pushed"
    assert any(f"/flags/{sent.id}/archived." in name for name in team.files())
