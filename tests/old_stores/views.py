"""What a member is shown. Release 0.1.0 runs this too, so it uses only that release's API."""


async def shown(member):
    async with member.open() as relay:
        view = {}
        for folder in ("inbox", "archive", "sent"):
            items = (await relay.list(folder, limit=0)).messages
            view[folder] = [item.as_json() for item in items]
            for item in view[folder]:
                thread = await relay.thread(item["id"])
                item["body"] = next(one.body for one in thread if one.id == item["id"])
                item.pop("size", None)  # New since that release.
        return view
