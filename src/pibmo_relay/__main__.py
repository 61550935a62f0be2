from pibmo_relay.cli import main

main()
