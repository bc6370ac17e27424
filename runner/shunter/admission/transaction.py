from shunter.hooks.transaction import own_session as own_session  # SHIM
from shunter.store.open_transactions import refuse_second_writer as refuse_second_writer
