from shunter import App, Principal


class Tickets:
    async def authenticate(self, token):
        return Principal("ticket:alice") if token == "alice-ticket" else None


app = App()
app.authenticator = Tickets()
