from flora_assets import extend as flora


class Gateway(flora.Provider):
    """A company's gateway, which needs to know which team to bill."""

    name = "gateway"
    max_tokens_field = "max_tokens"
    remedies = {"unknown team": "Ask the gateway's owners to add the team robotics."}

    def own_fields(self, request):
        return super().own_fields(request) | {"team": "robotics"}
