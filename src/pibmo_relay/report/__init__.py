"""The briefing page: one HTML file that shows a person where the team's mail stands."""
