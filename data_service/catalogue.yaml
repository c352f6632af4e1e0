# Sources are pinned to a commit. docs/data.md credits the data and names its terms.
ICEWS14:
  kind: events
  source: Lee-zix/CEN/5299d8b0f93e7721eaca7545564d93f588edc23d/data/ICEWS14s
  files:
    train.txt: 228da10c44ae0a5babc439c76e063ee8094352da7270b299b0b0a6778cddd0f4
    valid.txt: b046fe729601246f0b52fceff371e7cb668b63669aee812ddf392cad4fcd8196
    test.txt: 1ce0a75fbdc1d1e041efe290f44948722327c65a9ea09a728060b2c34d3474bd
    entity2id.txt: 0251b09f1c2e56cdc5506f9d7f83e7a88d5d54c3df25609ae8ce4edb7fb3e573
    relation2id.txt: 32fcce0906d05205824f03e980981436a71a85feba72a817f5291e4afda9d04e
ICEWS18:
  kind: events
  source: AONE-NLP/DiffuTKG/1378a0fffdafca4ddf8634df1546be3b9743f018/data/ICEWS18.zip
  files:
    train.txt: 0f1746782f70e0a2e7bb7be73592b155f0e329117da982b5a2fce3bf3e499045
    valid.txt: 5a64212063561529370010d5e3a449cc8fa4d4a1c202de78997b09b83341f13a
    test.txt: 4053a3c290aa6a478db5a46524e8688b20eabccaea9fde57927eb1c727224744
    entity2id.txt: 7847abe5769eb55efced507743ee13ace96b5c16586e43dd3f53dfc77f72d430
    relation2id.txt: c3d1d7d758060d3785623bbe6834c8678fb3ddcc7b30f6fdb6ec97b55b9aa7d7
ICEWS05-15:
  kind: events
  source: AONE-NLP/DiffuTKG/cadfada05dbf07df8c59d99c9dfae7e0d60bf801/data/ICEWS05_15.zip
  files:
    train.txt: 80f115f4d5fdcd4426ecbb331425516f96101632fac4afb86117932e86efeec8
    valid.txt: e570e9d3a5aad9b47f2ee36ddda5f9a74848c8d28ff584e123a6d9f8f9739142
    test.txt: 47d100d996d19ba3afdd1bafbd69469438e4e552445b576eb16bf5534bb1e340
    entity2id.txt: 203c8f23894d786d6ee1a88ab04f7d9e2ab38b2c94d685892d87542fe30bb12f
    relation2id.txt: 4698be721b1ba0fb4be22d0d1719aeedf06252bbb25e04c81e71250855a74773
