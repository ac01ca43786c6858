"""The site's Flower `ClientApp`. A reply is a sum or a fixed failure code, and nothing else."""

import logging
from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from hushfed.client.answer import answer
from hushfed.client.site import Site
from hushfed.dp.ledger import LedgerError
from hushfed.protos.messages import Failure, Refusal
from hushfed.task.errors import InputError
from hushfed.task.given import on_one_line

log = logging.getLogger("hushfed.site")
_LONGEST_REASON = 2000  # it may quote the coordinator


def client_app(site_of: Callable[[Context], Site], *, local: bool = False) -> ClientApp:
    """Make the site's Flower `ClientApp`.

    Args:
        site_of: Gives the site that a node's context stands for, as `open_site` does.
        local: The caller holds all the data, so raise an error in place of sending a fixed code.

    Returns:
        The app to name as `clientapp` in a Flower project.
    """
    app = ClientApp()

    def handle(message: Message, context: Context) -> Message:
        # Flower would send an escaping exception's text to the coordinator. Details stay here.
        try:
            site = site_of(context)
            return Failure.SITE_ERROR.reply_to(message) if site.fault else answer(site, message)
        except Refusal as refusal:
            if local:
                raise InputError(str(refusal)) from None
            if refusal.failure is not Failure.WAITING:  # asked again and again, and logged once
                log.warning("refused a request: %s", on_one_line(str(refusal)[:_LONGEST_REASON]))
            return refusal.failure.reply_to(message)
        except LedgerError as error:
            log.error("%s", error)
            return Failure.LEDGER.reply_to(message)
        except Exception:
            if local:
                raise
            log.exception("failed to answer a request")
            return Failure.SITE_ERROR.reply_to(message)

    for register in (app.query, app.train, app.evaluate):
        register()(handle)
    return app
