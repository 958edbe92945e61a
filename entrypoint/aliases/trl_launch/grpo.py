from rltrain.trl.grpo import main

if __name__ == "__main__":
    main()
